"""The process node: it stands in for the kubelet, the network and the DNS of every node."""
