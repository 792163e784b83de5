apiVersion: v2
name: cni
description: Stands in for Flannel's chart, which the specs cannot download. It has only the DaemonSet's name in common with it.
version: 0.0.0
