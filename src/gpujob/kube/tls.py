"""The TLS context for a cluster and a client certificate."""

import ssl
import tempfile

from gpujob.kube.credentials import ClientCertificate
from gpujob.kube.errors import ConfigError
from gpujob.kube.kubeconfig import Cluster


def tls_context(cluster: Cluster, certificate: ClientCertificate | None) -> ssl.SSLContext:
    # Not create_default_context: from Python 3.13 it demands X.509 extensions that the
    # authorities of many working clusters lack.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if cluster.insecure_skip_tls_verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif cluster.certificate_authority_data:
        _load_authority(context, cluster.certificate_authority_data)
    else:
        context.load_default_certs()
    if certificate:
        _load_client_certificate(context, certificate)
    return context


def _load_authority(context: ssl.SSLContext, authority: bytes) -> None:
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # As in Go, it need not be a root.
    try:
        context.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
    except (ssl.SSLError, ValueError) as error:
        raise ConfigError("the cluster's certificate authority is not a PEM certificate") from error


def _load_client_certificate(context: ssl.SSLContext, certificate: ClientCertificate) -> None:
    # The ssl module reads keys only from files. This one is private and gone when we return.
    with tempfile.NamedTemporaryFile() as file:
        file.write(certificate.certificate + b"\n" + certificate.key)
        file.flush()
        try:
            context.load_cert_chain(file.name, password="")  # Never prompt for a passphrase.
        except ssl.SSLError as error:
            raise ConfigError("the client certificate and key are not a PEM pair") from error
