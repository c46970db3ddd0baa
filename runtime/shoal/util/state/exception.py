"""What the state API raises, under Ray's names."""


class RayStateApiException(Exception):
    """A query is invalid, or its answer is incomplete."""


class DataSourceUnavailable(RayStateApiException, ConnectionError):
    """A node did not answer."""


class InvalidQuery(RayStateApiException, ValueError):
    pass
