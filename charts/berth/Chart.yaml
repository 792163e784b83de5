apiVersion: v2
name: berth
description: A Cluster API infrastructure provider for KubeVirt that knows where disks live
home: https://github.com/capi-berth/berth
# make release sets both.
version: 0.1.0-dev
appVersion: v0.1.0-dev
