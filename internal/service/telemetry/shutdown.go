package telemetry

import (
	"slices"
	"strings"

	"go.uber.org/zap/zapcore"
)

// unsentAtShutdown rewords the exporters' "Dropping data" for the batch that a shutdown interrupts, which a queue on disk keeps.
func unsentAtShutdown(entry zapcore.Entry, fields []zapcore.Field) (zapcore.Entry, []zapcore.Field) {
	interrupted := func(f zapcore.Field) bool {
		err, ok := f.Interface.(error)
		return ok && strings.HasPrefix(err.Error(), "interrupted due to shutdown") // Its type is internal to the Collector.
	}
	if !strings.HasPrefix(entry.Message, "Exporting failed. Dropping data.") || !slices.ContainsFunc(fields, interrupted) {
		return entry, fields
	}
	entry.Level = zapcore.WarnLevel
	entry.Message = "Stopping with a backlog. A queue on disk keeps it for the next start, and one in memory does not."
	return entry, slices.DeleteFunc(slices.Clone(fields), func(f zapcore.Field) bool { return f.Key == "dropped_items" })
}
