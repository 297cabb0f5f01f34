"""Hosts as network namespaces, certificates for TLS, and processes that pass for another host's."""

import json
import os
import secrets
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from unittest import mock

import pytest

from tickcam.transport import direct


def ip(line):
    return subprocess.run(["ip", *line.split()], check=True, timeout=10, stdout=subprocess.PIPE).stdout


class Host:
    """A network namespace whose one interface, `wire`, leads to the port `name` of a switch."""

    def __init__(self, name, address, switch):
        self.name = name
        self.address = address
        self.switch = switch
        self.namespace = f"{switch}-{name}"
        self.prefix = ("ip", "netns", "exec", self.namespace)

    def traffic(self, interface="wire"):
        """Return the bytes that it has received and sent, as the kernel counts them."""
        (link,) = json.loads(ip(f"-n {self.namespace} -json -stats link show {interface}"))
        return link["stats64"]["rx"]["bytes"], link["stats64"]["tx"]["bytes"]

    def set_isolated(self, state):
        """The switch silently drops what passes between two hosts that are both "on", as a firewall does."""
        ip(f"-n {self.switch} link set dev {self.name} type bridge_slave isolated {state}")


@contextmanager
def lan(*names):
    """Yield a `Host` for each name, on a network that leads nowhere else."""
    if os.geteuid() or not shutil.which("ip"):
        pytest.skip("network namespaces need root and iproute2")
    switch = f"tickcam-{secrets.token_hex(3)}"
    hosts = [Host(name, f"192.0.2.{number}", switch) for number, name in enumerate(names, 1)]
    with ExitStack() as stack:
        for namespace in (switch, *(host.namespace for host in hosts)):
            ip(f"netns add {namespace}")
            stack.callback(ip, f"netns delete {namespace}")
        ip(f"-n {switch} link add switch up type bridge")
        for host in hosts:
            ip(f"-n {switch} link add name {host.name} type veth peer name wire netns {host.namespace}")
            ip(f"-n {switch} link set dev {host.name} master switch up")
            ip(f"-n {host.namespace} address add {host.address}/24 dev wire")
            ip(f"-n {host.namespace} link set wire up")
            ip(f"-n {host.namespace} link set lo up")
        yield hosts


@contextmanager
def loopback_only():
    """Yield the prefix of a command that is to see no network but a loopback of its own, with multicast."""
    if os.geteuid() or not shutil.which("ip"):
        pytest.skip("network namespaces need root and iproute2")
    namespace = f"tickcam-{secrets.token_hex(3)}"
    ip(f"netns add {namespace}")
    try:
        ip(f"-n {namespace} link set lo up multicast on")
        ip(f"-n {namespace} route add 224.0.0.0/4 dev lo")
        yield ("ip", "netns", "exec", namespace)
    finally:
        ip(f"netns delete {namespace}")


def as_another_host():
    """A pool that is opened or joined in this context offers no local IPC, so workers use the network."""
    return mock.patch.object(direct, "HAS_UNIX_PATHS", False)


def mutual_tls_configs(folder):
    """Return the Zenoh config files of a member and of an outsider, whose certificate no authority signed."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")

    def certify(name, *options):
        request = (
            f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN={name}"
        )
        files = ("-keyout", f"{name}.key", "-out", f"{name}.pem")
        subprocess.run(
            ["openssl", *request.split(), *files, *options], cwd=folder, check=True, capture_output=True
        )

    def config(name):
        tls = {"root_ca_certificate": str(folder / "ca.pem"), "enable_mtls": True}
        for side in ("listen", "connect"):
            tls[f"{side}_certificate"] = str(folder / f"{name}.pem")
            tls[f"{side}_private_key"] = str(folder / f"{name}.key")
        (folder / f"{name}.json5").write_text(json.dumps({"transport": {"link": {"tls": tls}}}))
        return folder / f"{name}.json5"

    certify("ca")
    leaf = ("-addext", "subjectAltName=DNS:localhost", "-addext", "basicConstraints=critical,CA:FALSE")
    certify("member", "-CA", "ca.pem", "-CAkey", "ca.key", *leaf)
    certify("outsider", *leaf)
    return config("member"), config("outsider")
