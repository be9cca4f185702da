// Drives franz-go for foreign.py and copiers.py: one JSON order per line in, one JSON answer per line out.
// Bytes travel as hexadecimal text.
package main

import (
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

type order struct {
	Action, Topic, Group, Codec, Name, Source, Sink string
	Member, Copier, Count, Timeout                  int
	Records                                         []struct {
		Value, Key *string
		Headers    [][2]*string
		Timestamp  int64
		Partition  int32
	}
}

var (
	ctx     = context.Background()
	members []*member
	copiers []*copier
	codecs  = map[string]kgo.CompressionCodec{
		"none":   kgo.NoCompression(),
		"gzip":   kgo.GzipCompression(),
		"snappy": kgo.SnappyCompression(),
		"lz4":    kgo.Lz4Compression(),
		"zstd":   kgo.ZstdCompression(),
	}
)

func main() {
	input, output := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for input.More() {
		var o order
		if err := input.Decode(&o); err != nil {
			panic(err)
		}
		if result, err := carryOut(o); err != nil {
			output.Encode(map[string]any{"error": err.Error()})
		} else {
			output.Encode(map[string]any{"result": result})
		}
	}
}

func carryOut(o order) (any, error) {
	switch o.Action {
	case "produce":
		return produce(o)
	case "join":
		return join(o)
	case "poll":
		return members[o.Member].poll(time.Duration(o.Timeout) * time.Millisecond)
	case "commit":
		return nil, members[o.Member].client.CommitUncommittedOffsets(ctx)
	case "close":
		members[o.Member].client.Close()
		return nil, nil
	case "startCopier":
		return startCopier(o)
	case "copy":
		return nil, copiers[o.Copier].copy(o.Count)
	case "commitCopy":
		return nil, copiers[o.Copier].end(kgo.TryCommit)
	case "abortCopy":
		return nil, copiers[o.Copier].end(kgo.TryAbort)
	case "closeCopier":
		copiers[o.Copier].session.Close()
		return nil, nil
	}
	panic(o.Action)
}

func options(more ...kgo.Opt) []kgo.Opt {
	return append(more,
		kgo.SeedBrokers(strings.Split(os.Args[1], ",")...),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelWarn, nil)),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.FetchMaxWait(20*time.Millisecond),
		kgo.HeartbeatInterval(100*time.Millisecond),
	)
}

func produce(o order) ([]int64, error) {
	client, err := kgo.NewClient(options(kgo.ProducerBatchCompression(codecs[o.Codec]))...)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	var records []*kgo.Record
	for _, given := range o.Records {
		record := &kgo.Record{
			Topic:     o.Topic,
			Partition: given.Partition,
			Timestamp: time.UnixMilli(given.Timestamp),
			Key:       fromHex(given.Key),
			Value:     fromHex(given.Value),
		}
		for _, header := range given.Headers {
			record.Headers = append(record.Headers, kgo.RecordHeader{Key: *header[0], Value: fromHex(header[1])})
		}
		records = append(records, record)
	}
	err = client.ProduceSync(ctx, records...).FirstErr()
	var offsets []int64
	for _, record := range records {
		offsets = append(offsets, record.Offset)
	}
	return offsets, err
}

type member struct {
	client *kgo.Client
	lock   sync.Mutex // Rebalances are reported from another goroutine.
	events []any
}

func join(o order) (number int, err error) {
	m := &member{}
	report := func(event string) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
			m.note(event, append([]int32{}, partitions[o.Topic]...))
		}
	}
	m.client, err = kgo.NewClient(options(
		kgo.ConsumerGroup(o.Group),
		kgo.ConsumeTopics(o.Topic),
		kgo.DisableAutoCommit(),
		kgo.OnPartitionsAssigned(report("assigned")),
		kgo.OnPartitionsRevoked(report("revoked")),
	)...)
	members = append(members, m)
	return len(members) - 1, err
}

func (m *member) note(event string, content any) {
	m.lock.Lock()
	defer m.lock.Unlock()
	m.events = append(m.events, []any{event, content})
}

func (m *member) poll(timeout time.Duration) ([]any, error) {
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	fetches := m.client.PollFetches(limited)
	if err := fetches.Err(); err != nil && !errors.Is(err, context.DeadlineExceeded) {
		return nil, err
	}
	for _, r := range fetches.Records() {
		headers := []any{}
		for _, header := range r.Headers {
			headers = append(headers, []any{header.Key, toHex(header.Value)})
		}
		m.note("record", []any{toHex(r.Value), toHex(r.Key), headers, r.Timestamp.UnixMilli(), r.Partition, r.Offset})
	}
	m.lock.Lock()
	defer m.lock.Unlock()
	events := append([]any{}, m.events...)
	m.events = nil
	return events, nil
}

// A session sends the offsets as it commits, and rewinds by itself after an abort.
type copier struct {
	session      *kgo.GroupTransactSession
	source, sink string
}

func startCopier(o order) (int, error) {
	session, err := kgo.NewGroupTransactSession(options(
		kgo.TransactionalID(o.Name),
		kgo.ConsumerGroup(o.Name),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
	)...)
	if err != nil {
		return 0, err
	}
	copiers = append(copiers, &copier{session, o.Source, o.Sink})
	_, _, err = session.Client().ProducerID(ctx)
	return len(copiers) - 1, err
}

func (c *copier) copy(count int) error {
	c.session.Client().AddConsumeTopics(c.source)
	var copies []*kgo.Record
	for len(copies) < count {
		fetches := c.session.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		for _, r := range fetches.Records() {
			copies = append(copies, &kgo.Record{Topic: c.sink, Partition: r.Partition, Value: bytes.ToUpper(r.Value)})
		}
	}
	if err := c.session.Begin(); err != nil {
		return err
	}
	return c.session.ProduceSync(ctx, copies...).FirstErr()
}

func (c *copier) end(how kgo.TransactionEndTry) error {
	committed, err := c.session.End(ctx, how)
	if err == nil && committed != bool(how) {
		return errors.New("the session aborted instead")
	}
	return err
}

func fromHex(text *string) []byte {
	if text == nil {
		return nil
	}
	content, err := hex.DecodeString(*text)
	if err != nil {
		panic(err)
	}
	return content
}

func toHex(content []byte) any {
	if content == nil {
		return nil
	}
	return hex.EncodeToString(content)
}
