"""The name server that pods ask."""

import asyncio
import socket
from typing import NoReturn

import dns.exception
import dns.message
import dns.rcode
import dns.rrset
from dns.rdatatype import RdataType

from gpujob.local.node.changes import ChangeNotifier
from gpujob.local.node.names import DOMAIN, Names

# A peer is often moments from starting, and clients back off for long after a miss. Resolvers
# wait 5 s for an answer, c-ares 2 s.
_PATIENCE_SECONDS = 1.5
_MOST_ADDRESSES = 14  # With the longest name, as many as fit in a plain UDP answer.


class DnsServer:
    def __init__(self, names: Names, changes: ChangeNotifier, *, outside: bool) -> None:
        """Answer from `names`. With `outside`, the host resolves the names that are not there.

        `changes` is announced when names change.
        """
        self._names = names
        self._changes = changes
        self._outside = outside

    async def serve(self, server: socket.socket) -> NoReturn:
        loop = asyncio.get_running_loop()
        server.setblocking(False)
        async with asyncio.TaskGroup() as replies:
            while True:
                packet, client = await loop.sock_recvfrom(server, 4096)
                replies.create_task(self._reply(server, packet, client))
        raise AssertionError

    async def _reply(self, server: socket.socket, packet: bytes, client: tuple[str, int]) -> None:
        try:
            query = dns.message.from_wire(packet)
            (question,) = query.question
            reply = dns.message.make_response(query, recursion_available=True)
            name = question.name.to_text(omit_final_dot=True).lower()
            try:
                records = await self._look_up(name, question.rdtype, client[0])
            except OSError:
                reply.set_rcode(dns.rcode.SERVFAIL)
            else:
                if records is None:
                    reply.set_rcode(dns.rcode.NXDOMAIN)
                elif records:
                    reply.answer.append(
                        dns.rrset.from_text_list(question.name, 0, "IN", question.rdtype, records)
                    )
            server.sendto(reply.to_wire(), client)
        except (dns.exception.DNSException, ValueError, OSError):
            pass  # A malformed question, or an asker who has gone.

    async def _look_up(self, name: str, kind: RdataType, asker: str) -> list[str] | None:
        """Return the answers to a question, or None if there is no such name."""
        if name.endswith(".in-addr.arpa"):
            found = self._names.name_of(".".join(reversed(name.split(".")[:-2])))
            return None if found is None else [f"{found}."] * (kind == RdataType.PTR)
        if name.endswith(f".{DOMAIN}"):
            await self._changes.until(lambda: self._names.addresses(name) != [], _PATIENCE_SECONDS)
            addresses = self._names.addresses(name)
        elif self._outside and not self._names.is_peer_name(name, asker):
            # A peer's name is never asked of the host, where a job named `run` or `training` would
            # find a stranger.
            addresses = await _ask_the_host(name)
        else:
            addresses = None
        if not addresses:
            return None
        return addresses[:_MOST_ADDRESSES] if kind == RdataType.A else []


async def _ask_the_host(name: str) -> list[str]:
    try:
        found = await asyncio.get_running_loop().getaddrinfo(name, None, family=socket.AF_INET)
    except socket.gaierror as error:
        if error.errno == socket.EAI_AGAIN:
            raise
        return []
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))
