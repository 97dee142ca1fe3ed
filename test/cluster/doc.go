// Package cluster runs the chart on a real Kubernetes, and the .deb under a live systemd, on the simulated driver.
// Each test runs in namespaces and cgroups of its own. `make cluster-test` runs them.
package cluster
