"""What the state API raises, under Ray's names."""


class RayStateApiException(Exception):
    """A query is invalid, or its answer is incomplete."""


class DataSourceUnavailable(RayStateApiException):
    """A node did not answer."""


class InvalidQuery(RayStateApiException, ValueError):
    pass
