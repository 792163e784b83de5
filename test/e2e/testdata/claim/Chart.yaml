apiVersion: v2
name: claim
description: An application that is one claim, named like its release.
version: 1.0.0
