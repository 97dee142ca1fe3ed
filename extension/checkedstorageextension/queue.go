package checkedstorageextension

import (
	"context"
	"encoding/binary"
	"slices"

	"go.opentelemetry.io/collector/extension/xextension/storage"
	"google.golang.org/protobuf/encoding/protowire"
)

// queueClient closes two ways in which the stock sending_queue loses a batch that it has stored.
type queueClient struct{ storage.Client }

// The key of the queue's bookkeeping, and two fields of that protobuf message.
const (
	metadataKey                     = "qmv0"
	readIndexField, dispatchedField = 3, 5
)

// Get puts the batches that were being sent at the last stop back at the head of the queue. The queue would move them
// behind the backlog, and Prometheus refuses points that are out of order.
func (c queueClient) Get(ctx context.Context, key string) ([]byte, error) {
	value, err := c.Client.Get(ctx, key)
	if key == metadataKey && err == nil {
		value = rewind(value)
	}
	return value, err
}

func rewind(metadata []byte) (rewound []byte) {
	var dispatched []uint64
	for rest := metadata; len(rest) > 0; {
		number, kind, length := protowire.ConsumeField(rest)
		if length < 0 {
			return metadata
		}
		if number == dispatchedField && kind == protowire.BytesType {
			packed, _ := protowire.ConsumeBytes(rest[protowire.SizeTag(number):])
			for ; len(packed) >= 8; packed = packed[8:] {
				dispatched = append(dispatched, binary.LittleEndian.Uint64(packed))
			}
		} else {
			rewound = append(rewound, rest[:length]...)
		}
		rest = rest[length:]
	}
	if len(dispatched) == 0 {
		return metadata
	}
	// Of a field that comes twice, the last holds.
	return protowire.AppendFixed64(protowire.AppendTag(rewound, readIndexField, protowire.Fixed64Type), slices.Min(dispatched))
}

// Batch reads even where it cannot write. The queue reads a batch in one step with its bookkeeping, and on a full disk
// would drop the batch without a word.
func (c queueClient) Batch(ctx context.Context, operations ...*storage.Operation) error {
	err := c.Client.Batch(ctx, operations...)
	if err == nil || len(operations) != 2 || operations[0].Key != metadataKey || operations[1].Type != storage.Get {
		return err
	}
	operations[1].Value, err = c.Client.Get(ctx, operations[1].Key)
	return err
}
