"""Ray's `CoreWorker`: what a library asks about the objects and tasks that this process owns."""


class CoreWorker:
    def get_disable_job_level_lineage_reconstruction(self) -> bool:
        """No job can turn lineage off for itself."""
        return False
