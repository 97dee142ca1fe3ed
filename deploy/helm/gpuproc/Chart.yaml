apiVersion: v2
name: gpuproc
description: Says who holds each GPU of a node, whether it does real work, and what a token costs
type: application
version: 0.1.0
appVersion: 0.1.0
