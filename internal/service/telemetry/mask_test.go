package telemetry

import (
	"bytes"
	"errors"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

func TestNoKindOfFieldShowsACredential(t *testing.T) {
	const address = "http://bob:SECRET@host/v1?api_key=SECRET"
	var out bytes.Buffer
	core := zapcore.NewCore(zapcore.NewJSONEncoder(zap.NewProductionEncoderConfig()), zapcore.AddSync(&out), zap.InfoLevel)
	log := zap.New(maskingCore{core})
	parsed, _ := url.Parse(address)
	log.With(zap.String("with", address)).Info("to "+address, zap.Error(errors.New(address)), zap.Stringer("url", parsed),
		zap.Strings("list", []string{address}), zap.Dict("nested", zap.String("url", address)), zap.ByteString("bytes", []byte(address)),
		zap.Any("struct", struct{ URL string }{address}), zap.Int("retries", 3))
	log.Debug("left out")
	assert.NotContains(t, out.String(), "SECRET")
	assert.Equal(t, 8, strings.Count(out.String(), "@host/v1"))
	assert.Contains(t, out.String(), `"retries":3`)
	assert.NotContains(t, out.String(), "left out")
}
