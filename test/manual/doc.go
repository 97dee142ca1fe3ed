// Package manual holds the README and the pages under docs to the product: their links lead somewhere, and their guides' commands run.
package manual
