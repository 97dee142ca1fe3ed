package notice

import (
	"errors"
	"slices"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/gpuproc/gpuproc/internal/format/text"
)

// Notice is one kind of trouble, with what to do about it.
type Notice struct {
	// Key identifies the cause, such as "nvml.hung/GPU-3f2a". It is logged once until it is resolved.
	Key string
	// Problem and Remedy are whole sentences.
	Problem, Remedy string
	// CLIRemedy replaces Remedy in the CLI, which has flags where the collector has configuration keys.
	CLIRemedy string
}

// Of returns the notice that a log entry's fields carry, if any.
func Of(fields []zap.Field) (Notice, bool) {
	for _, field := range fields {
		n, ok := field.Interface.(Notice)
		if ok {
			return n, true
		}
	}
	return Notice{}, false
}

func (b *Board) write(level zapcore.Level, n Notice, fields []zap.Field) {
	if !b.first(n.Key) {
		return
	}
	n.Problem = text.MaskSecrets(n.Problem)
	message := n.Problem
	if n.Remedy != "" {
		message += " " + n.Remedy
	}
	// Encoders skip this field. It is for Of.
	b.log.Log(level, message, append(withoutSecrets(fields), zap.Field{Type: zapcore.SkipType, Interface: n})...)
}

// withoutSecrets masks the credentials in errors and strings, which often repeat a URL.
func withoutSecrets(fields []zap.Field) []zap.Field {
	fields = slices.Clone(fields)
	for i := range fields {
		field := &fields[i]
		field.String = text.MaskSecrets(field.String)
		err, ok := field.Interface.(error)
		if ok && field.Type == zapcore.ErrorType {
			if masked := text.MaskSecrets(err.Error()); masked != err.Error() {
				field.Interface = errors.New(masked)
			}
		}
	}
	return fields
}

// Note logs a state that only programs need to know of, once and at the debug level.
func (b *Board) Note(n Notice) { b.write(zapcore.DebugLevel, n, nil) }

// Inform logs a notice that is no fault, once.
func (b *Board) Inform(n Notice, fields ...zap.Field) { b.write(zapcore.InfoLevel, n, fields) }

// Report logs a warning, once.
func (b *Board) Report(n Notice, fields ...zap.Field) { b.write(zapcore.WarnLevel, n, fields) }

// ReportFailure is Report for a failed read, which it also counts.
func (b *Board) ReportFailure(source Source, n Notice, fields ...zap.Field) {
	b.mu.Lock()
	b.errors[source]++
	b.mu.Unlock()
	b.Report(n, fields...)
}

// ReportOverflow is Report for things lost to a limit, which it also counts.
func (b *Board) ReportOverflow(limit Limit, lost int, n Notice) {
	b.mu.Lock()
	b.overflow[limit] += lost
	b.mu.Unlock()
	b.Report(n)
}

// Resolver is a logger's core that shows trouble for as long as it lasts.
type Resolver interface{ Resolve(key string) }

// Resolve says that the trouble with this key has passed, so that it is logged if it comes back.
func (b *Board) Resolve(key string) {
	if r, ok := b.log.Core().(Resolver); ok {
		r.Resolve(key)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.said, key)
	delete(b.saidBefore, key)
}
