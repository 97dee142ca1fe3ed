package series

import (
	"slices"
	"strconv"
	"strings"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/gpuproc/gpuproc/internal/model/schema"
)

// Label is one attribute.
type Label struct {
	Key     string
	Text    string
	Number  int64
	numeric bool
}

// Str returns a text label. NewLabels drops it if the text is empty.
func Str(key, text string) Label { return Label{Key: key, Text: text} }

// Int returns a numeric label. NewLabels drops it if the number is negative,
// which is how callers spell "unknown".
func Int(key string, n int) Label { return Label{Key: key, Number: int64(n), numeric: true} }

// Labels is an immutable list of attributes. The zero value is empty.
type Labels struct {
	list []Label
	key  string
}

// NewLabels returns the labels that have a value.
func NewLabels(labels ...Label) Labels { return Labels{}.With(labels...) }

// With returns l followed by those of more that have a value.
func (l Labels) With(more ...Label) Labels {
	list := slices.Clip(l.list)
	var key strings.Builder
	key.WriteString(l.key)
	for _, label := range more {
		value := label.Text
		if label.numeric && label.Number >= 0 {
			value = strconv.FormatInt(label.Number, 10)
		}
		if value == "" {
			continue
		}
		list = append(list, label)
		key.WriteString(label.Key)
		key.WriteByte(0)
		key.WriteString(value)
		key.WriteByte(0)
	}
	return Labels{list: list, key: key.String()}
}

// Join returns l followed by other.
func (l Labels) Join(other Labels) Labels {
	return Labels{list: slices.Concat(l.list, other.list), key: l.key + other.key}
}

// Key is equal for equal lists of labels.
func (l Labels) Key() string { return l.key }

// Get returns the text of a label, or "".
func (l Labels) Get(key string) string {
	for i := range l.list {
		if l.list[i].Key == key {
			return l.list[i].Text
		}
	}
	return ""
}

// PutInto sets the labels on attributes.
func (l Labels) PutInto(attributes pcommon.Map) {
	for i := range l.list {
		if label := &l.list[i]; label.numeric {
			attributes.PutInt(label.Key, label.Number)
		} else {
			attributes.PutStr(label.Key, label.Text)
		}
	}
}

// HostResource returns the attributes of a host's resource.
func HostResource(name string) Labels {
	return NewLabels(
		Str(schema.AttrHostName, name), Str(schema.AttrServiceName, schema.ServiceName), Str(schema.AttrServiceInstanceID, name),
	)
}

// Each returns one list of labels per value of a key.
func Each(key string, values ...string) []Labels {
	all := make([]Labels, len(values))
	for i, value := range values {
		all[i] = NewLabels(Str(key, value))
	}
	return all
}
