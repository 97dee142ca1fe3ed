package pipeline

import (
	"strings"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/service/notice"
)

// Warning is a component's warning as the CLI shows it.
type Warning struct {
	// Key is the notice's key, or empty if the component logged plain text.
	Key string
	// Text is one line that is safe to print, with a remedy that the CLI has.
	Text string
}

// Logger returns a logger that hands each warning to warn.
func Logger(warn func(Warning)) *zap.Logger { return zap.New(warningCore{zapcore.WarnLevel, warn}) }

type warningCore struct {
	zapcore.LevelEnabler
	warn func(Warning)
}

func (c warningCore) With([]zapcore.Field) zapcore.Core { return c }

func (c warningCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if entry.Level == zapcore.WarnLevel { // an error also comes as a result
		return checked.AddCore(entry, c)
	}
	return checked
}

func (c warningCore) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	line := entry.Message
	n, _ := notice.Of(fields)
	if n.CLIRemedy != "" {
		line = n.Problem + " " + n.CLIRemedy
	}
	var causes strings.Builder
	for _, field := range fields {
		err, ok := field.Interface.(error)
		if ok {
			causes.WriteString(" (" + text.MaskSecrets(err.Error()) + ")")
		}
	}
	c.warn(Warning{Key: n.Key, Text: text.Clean(line + causes.String())})
	return nil
}

func (warningCore) Sync() error { return nil }
