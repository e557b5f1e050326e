apiVersion: v2
name: shutdownproxy
description: Makes a namespace's pods stop without losing a request, and keeps their shutdown reports.
type: application
version: 0.2.0
# Pods get a native sidecar, and their other containers may get a sleep hook.
kubeVersion: ">=1.30.0-0"
