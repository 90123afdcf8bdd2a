"""The configuration of the node's programs. Every address exists only in its namespaces."""

import json

NODE_NAME = "real-node"
NODE_ADDRESS = "10.200.0.1"
POD_RANGE = "10.244.0.0/24"
SERVICE_RANGE = "10.96.0.0/16"
API_SERVICE_ADDRESS = "10.96.0.1"
SANDBOX_IMAGE = "example/pause:1"


def containerd(cni_programs, cni_settings):
    return f"""
version = 2
# The first makes a folder under /opt, and the second loads a kernel module.
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{SANDBOX_IMAGE}"
restrict_oom_score_adj = true  # Root may lack CAP_SYS_RESOURCE.
disable_apparmor = true  # A profile would be loaded for the whole host.

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{cni_programs}"
conf_dir = "{cni_settings}"
"""


def cni():
    bridge = {
        "type": "bridge",
        "bridge": "pods0",
        "isDefaultGateway": True,
        "ipam": {"type": "host-local", "subnet": POD_RANGE},
    }
    return json.dumps({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]})


def kubelet(authority, identity):
    return json.dumps(
        {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "authentication": {"x509": {"clientCAFile": str(authority)}},
            "tlsCertFile": str(identity.certificate),
            "tlsPrivateKeyFile": str(identity.key),
            "cgroupDriver": "cgroupfs",
            "clusterDNS": [NODE_ADDRESS],
            "clusterDomain": "cluster.local",
            "resolvConf": "",
            "volumePluginDir": "/var/lib/kubelet/volume-plugins",
            "failSwapOn": False,
            "oomScoreAdj": 0,
            # No image could be pulled again, and the state of the host's disk is not our concern.
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "100Mi"},
            "nodeStatusUpdateFrequency": "2s",
        }
    )


def coredns(kubeconfig):
    """It has no forwarder, so it answers for the cluster's names alone."""
    return f"""
cluster.local in-addr.arpa {{
    bind {NODE_ADDRESS}
    kubernetes {{
        kubeconfig {kubeconfig}
    }}
}}
"""
