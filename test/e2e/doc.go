// Package e2e tests the built binaries on the simulated driver, with real child processes.
package e2e
