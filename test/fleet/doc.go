// Package fleet tests what a fleet runs beside the collector: the rules, the
// dashboards, the gateway and the queue on disk.
package fleet
