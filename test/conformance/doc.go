// Package conformance reads captures from other projects, which are not part of
// this one, and checks the values that come out against the files.
// `make conformance DATA=dir` runs it.
package conformance
