"""The plugin's own keys under `wow.stores.<name>`."""

import re
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Annotated

from wowquery.settings import Doc, Positive, Properties, Secret
from wowquery.settings.properties import ByteSize


class SearchOptions(Properties):
    api_key: Annotated[Secret | None, Doc("An API key, in its encoded form.")] = None
    ca_certs: Annotated[Path | None, Doc("A PEM file of the authorities to trust.")] = None
    client_cert: Annotated[Path | None, Doc("A PEM file of the certificate to show the server.")] = None
    client_key: Annotated[Path | None, Doc("Its private key, unless that file holds it too.")] = None
    verify_certs: Annotated[bool, Doc("Whether the server's certificate is checked.")] = True
    shards: Annotated[int, Positive, Doc("Primary shards of each new index.")] = 1
    replicas: Annotated[int | None, Doc("Replicas of each new index. Unset, the server decides.")] = None
    request_timeout: Annotated[
        timedelta, Positive, Doc("How long to wait for a new index, or for a query's next page.")
    ] = timedelta(seconds=60)
    max_scanned: Annotated[
        int, Positive, Doc("The most records that one query may examine in this process.")
    ] = 1_000_000
    max_document_size: Annotated[
        ByteSize, Positive, Doc("A record whose document would be larger is left out of the copy.")
    ] = ByteSize(32 * 1024 * 1024)

    def conflicts(self) -> Iterator[tuple[str, str]]:
        if self.client_key and not self.client_cert:
            yield "client-key", "is of no use without client-cert"
        if self.api_key and not re.fullmatch("[!-~]+", self.api_key.reveal()):
            yield "api-key", "holds a space, a line break or the like: give only its encoded form"
