package telemetry

import (
	"fmt"
	"io"
	"os"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/gpuproc/gpuproc/internal/format/text"
)

// maskingCore hides the credentials in messages and fields.
type maskingCore struct{ zapcore.Core }

func (c maskingCore) With(fields []zapcore.Field) zapcore.Core {
	return maskingCore{c.Core.With(masked(fields))}
}

func (c maskingCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if c.Enabled(entry.Level) {
		return checked.AddCore(entry, c)
	}
	return checked
}

// Write leaves it to the cores below to sample, and to say which of them take the entry.
func (c maskingCore) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	entry, fields = unsentAtShutdown(entry, fields)
	if checked := c.Core.Check(entry, nil); checked != nil {
		checked.Message = text.MaskSecrets(entry.Message)
		checked.Write(masked(fields)...)
	}
	return nil
}

// masked turns a field of any type into masked text if it holds a credential.
func masked(fields []zapcore.Field) (safe []zapcore.Field) {
	for _, field := range fields {
		encoded := zapcore.NewMapObjectEncoder()
		field.AddTo(encoded)
		var replaced []zapcore.Field
		changed := false
		for key, value := range encoded.Fields { // An error or an inlined object can have several.
			plain := fmt.Sprintf("%+v", value)
			if hidden := text.MaskSecrets(plain); hidden != plain {
				value, changed = hidden, true
			}
			replaced = append(replaced, zap.Any(key, value))
		}
		if changed {
			safe = append(safe, replaced...)
		} else {
			safe = append(safe, field)
		}
	}
	return safe
}

// Stderr is for the error with which the command ends, which no logger sees.
var Stderr io.Writer = maskingWriter{}

type maskingWriter struct{}

func (maskingWriter) Write(message []byte) (int, error) {
	_, err := io.WriteString(os.Stderr, text.MaskSecrets(string(message)))
	return len(message), err
}
