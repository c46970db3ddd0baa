"""What is kept of a job once its cluster has gone."""
