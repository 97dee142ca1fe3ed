// Package bench measures what the built binaries cost, each against a reference
// in the same run. docs/performance.md has the method and the results.
package bench
