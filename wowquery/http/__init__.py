"""The HTTP API: an ASGI application that reads a request, calls the gateway, and writes the answer.

- `app`, `app_state`: the application, and what it holds while its plane is open.
- `routes`: the handlers, and how to add one. `routing` finds them, and `openapi` describes them.
- `authentication`, `tokens`: who the caller is, from the application's resolver or from a JWT.
- `headers`, `connection`: reading a request.
- `responses`, `event_streams`: writing an answer or an error, in one piece or as server-sent events.
- `health`, `console`: the two paths that need no caller.
"""
