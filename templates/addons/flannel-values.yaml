# Values for Flannel's chart, v0.28.9, in a cluster whose Nodes are VMs in another cluster's pods.
# This must be the cluster's POD_CIDR.
podCidr: 10.243.0.0/16
flannel:
  backend: vxlan
  # An infra cluster's CNI may drop traffic to its own tunnel's port: 4789, 6081 or 8472.
  backendPort: 6789
  # The size of the tunnel's own packets, which must fit into the infra cluster's tunnel. Pods get 50 bytes less.
  mtu: 1350
# Flannel by itself would accept a NetworkPolicy and enforce nothing.
netpol:
  enabled: true
