// Package conformance reads captures from other projects, which are not part of
// this one, and checks the values that come out against the files.
// It also holds the verdict to real runs whose causes are known.
// `make conformance DATA=dir RUNS=dir` runs it.
package conformance
