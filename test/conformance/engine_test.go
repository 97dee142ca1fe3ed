//go:build conformance

package conformance

import "testing"

func checkEngine(t *testing.T, _ string) { t.Skip("engines are not read") }
