package checkedstorageextension

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/open-telemetry/opentelemetry-collector-contrib/extension/storage/filestorage"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/extension"
	"go.opentelemetry.io/collector/extension/xextension/storage"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/xpdata/request"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

const (
	queueFile = "exporter_otlp_http__metrics"
	batches   = 300
)

// openQueue starts the extension on a directory, and opens an exporter's queue as the Collector does.
func openQueue(t *testing.T, directory string) (storage.Client, *observer.ObservedLogs, error) {
	t.Helper()
	factory := NewFactory()
	config := factory.CreateDefaultConfig().(*filestorage.Config)
	config.Directory, config.Timeout = directory, time.Millisecond
	core, logs := observer.New(zap.WarnLevel)
	settings := extension.Settings{ID: component.NewID(factory.Type()), TelemetrySettings: componenttest.NewNopTelemetrySettings()}
	settings.Logger = zap.New(core)
	created, err := factory.Create(t.Context(), settings, config)
	require.NoError(t, err)
	require.NoError(t, created.Start(t.Context(), componenttest.NewNopHost()))
	client, err := created.(storage.Extension).GetClient(t.Context(), component.KindExporter, component.MustNewID("otlp_http"), "metrics")
	return client, logs, err
}

// filledQueue returns the content of a queue's file with a backlog.
func filledQueue(t *testing.T) []byte {
	t.Helper()
	directory := t.TempDir()
	client, _, err := openQueue(t, directory)
	require.NoError(t, err)
	metrics := pmetric.NewMetrics()
	list := metrics.ResourceMetrics().AppendEmpty().ScopeMetrics().AppendEmpty().Metrics()
	for i := range 100 {
		list.AppendEmpty().SetName("metric." + strconv.Itoa(i))
	}
	batch, err := request.MarshalMetrics(t.Context(), metrics)
	require.NoError(t, err)
	for i := range batches {
		require.NoError(t, client.Set(t.Context(), strconv.Itoa(i), batch))
	}
	require.NoError(t, client.Close(t.Context()))
	content, err := os.ReadFile(filepath.Join(directory, queueFile))
	require.NoError(t, err)
	return content
}

func TestASoundQueueAndOtherFilesAreLeftAlone(t *testing.T) {
	directory := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(directory, queueFile), filledQueue(t), 0o600))
	for _, name := range []string{"notes.txt", queueFile + ".20260101T000000.000Z.damaged"} {
		require.NoError(t, os.WriteFile(filepath.Join(directory, name), []byte("not a queue"), 0o600))
	}
	client, logs, err := openQueue(t, directory)
	require.NoError(t, err)
	defer client.Close(t.Context())
	assert.Empty(t, logs.All())
	batch, err := client.Get(t.Context(), "7")
	require.NoError(t, err)
	assert.NotEmpty(t, batch)
}

func TestAnyDamageLeavesAQueueThatWorks(t *testing.T) {
	sound, random := filledQueue(t), rand.New(rand.NewPCG(1, 2))
	used := len(bytes.TrimRight(sound, "\x00"))
	setAside := 0
	for round := range 240 {
		content, from := bytes.Clone(sound), random.IntN(used)
		if round%2 == 0 {
			from -= from % os.Getpagesize()
		}
		span := content[from:min(from+1+random.IntN(20000), len(content))]
		switch {
		case round == 0:
			content = nil
		case round == 1:
			clear(content[:2*os.Getpagesize()])
		case round%3 == 0:
			content = content[:from]
		case round%3 == 1:
			clear(span)
		default:
			for i := range span {
				span[i] = byte(random.Uint32())
			}
		}
		directory := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(directory, queueFile), content, 0o600))
		client, logs, err := openQueue(t, directory)
		require.NoError(t, err, "round %d", round)
		kept, err := filepath.Glob(filepath.Join(directory, "*.damaged"))
		require.NoError(t, err)
		if len(kept) == 1 {
			setAside++
			whole, err := os.ReadFile(kept[0])
			require.NoError(t, err)
			require.True(t, bytes.Equal(content, whole), "round %d", round)
			require.Equal(t, 1, logs.FilterMessageSnippet(kept[0]).FilterMessageSnippet("are lost").Len())
		} else {
			// The damage hit free space, or only the newest header page, which costs the last write.
			for i := range batches - 1 {
				batch, err := client.Get(t.Context(), strconv.Itoa(i))
				require.NoError(t, err)
				require.True(t, strings.Contains(string(batch), "metric.50"), "round %d lost batch %d silently", round, i)
			}
		}
		require.NoError(t, client.Set(t.Context(), "1000", []byte("new")))
		require.NoError(t, client.Close(t.Context()))
		require.NoError(t, os.RemoveAll(directory))
	}
	assert.Greater(t, setAside, 150)
}

func TestASecondCollectorIsToldOfTheFirst(t *testing.T) {
	directory := t.TempDir()
	first, _, err := openQueue(t, directory)
	require.NoError(t, err)
	defer first.Close(t.Context())
	_, logs, err := openQueue(t, directory)
	assert.ErrorContains(t, err, directory+" is in use by another collector")
	assert.Empty(t, logs.All(), "a file in use is not damaged")
}
