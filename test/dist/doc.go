// Package dist installs what `make dist` has built, and checks what deploys it. `make dist-test` runs it.
package dist
