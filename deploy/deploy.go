// Package deploy has those of the shipped files that a program needs.
package deploy

import _ "embed"

// Alerts is prometheus/alerts.yml.
//
//go:embed prometheus/alerts.yml
var Alerts []byte
