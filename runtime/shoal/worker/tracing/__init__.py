"""OpenTelemetry spans for calls. None of this is imported unless a job asks for them.

A traced caller decides as it binds a function or a method, and marks its spec. Each call then has
one more keyword argument, with the span's context and the name of the job's startup hook. A worker
that meets such a spec wraps the function, and the wrapper takes that argument out. The first one
starts tracing in the worker, whose own calls are traced from then on.
"""
