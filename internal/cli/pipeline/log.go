package pipeline

import (
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/gpuproc/gpuproc/internal/format/text"
)

// Logger returns a logger that hands each warning to say as one line of plain text.
func Logger(say func(line string)) *zap.Logger { return zap.New(lineCore{zapcore.WarnLevel, say}) }

type lineCore struct {
	zapcore.LevelEnabler
	say func(string)
}

func (c lineCore) With([]zapcore.Field) zapcore.Core { return c }

func (c lineCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if entry.Level == zapcore.WarnLevel { // an error also comes as a result
		return checked.AddCore(entry, c)
	}
	return checked
}

func (c lineCore) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	line := entry.Message
	for _, field := range fields {
		if err, ok := field.Interface.(error); ok {
			line += " (" + err.Error() + ")"
		}
	}
	c.say(text.Clean(line))
	return nil
}

func (lineCore) Sync() error { return nil }
