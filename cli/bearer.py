"""A token for an HTTP request."""

import requests


class Bearer(requests.auth.AuthBase):
    """Sends a bearer token. If it were given as a plain header, ~/.netrc would replace it."""

    def __init__(self, token: str) -> None:
        self._token = token

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request
