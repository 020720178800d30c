apiVersion: v2
name: tenfold
description: A cluster that cross-validates text classifiers and says which is really better
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.25.0-0"
