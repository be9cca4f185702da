// Drives Kafka's Java client for java.py: one JSON order per line in, one JSON answer per line out.
// Bytes travel as hexadecimal text.

import com.fasterxml.jackson.core.type.TypeReference;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.Collections;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

public class JavaClient {
    static final ObjectMapper JSON = new ObjectMapper();
    static final List<Member> MEMBERS = new ArrayList<>();

    public static void main(String[] args) throws IOException, InterruptedException {
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            Map<String, Object> answer;
            try {
                answer = Collections.singletonMap("result", carryOut(JSON.readTree(line)));
            } catch (KafkaException | ExecutionException error) {
                error.printStackTrace();
                answer = Map.of("error", error.toString());
            }
            System.out.println(JSON.writeValueAsString(answer));
        }
    }

    static Object carryOut(JsonNode order) throws ExecutionException, InterruptedException {
        String action = order.get("action").asText();
        return switch (action) {
            case "produce" -> produce(order);
            case "offsetForTime" -> offsetForTime(order);
            case "join" -> {
                MEMBERS.add(new Member(order));
                yield MEMBERS.size() - 1;
            }
            case "poll" -> member(order).poll(Duration.ofMillis(order.get("timeout").asLong()));
            case "commit" -> {
                member(order).consumer.commitSync();
                yield null;
            }
            case "close" -> {
                member(order).consumer.close();
                yield null;
            }
            default -> throw new IllegalArgumentException(action);
        };
    }

    static List<Long> produce(JsonNode order) throws ExecutionException, InterruptedException {
        var deliveries = new ArrayList<Future<RecordMetadata>>();
        try (var producer = new KafkaProducer<>(config(order), new ByteArraySerializer(), new ByteArraySerializer())) {
            for (JsonNode given : order.get("records")) {
                var record = new ProducerRecord<>(
                        order.get("topic").asText(),
                        given.get("partition").isNull() ? null : given.get("partition").asInt(),
                        given.get("timestamp").asLong(),
                        bytes(given.get("key")),
                        bytes(given.get("value")));
                for (JsonNode header : given.get("headers")) {
                    record.headers().add(header.get(0).asText(), bytes(header.get(1)));
                }
                deliveries.add(producer.send(record));
            }
        }
        var offsets = new ArrayList<Long>();
        for (var delivery : deliveries) {
            offsets.add(delivery.get().offset());
        }
        return offsets;
    }

    static Long offsetForTime(JsonNode order) {
        var partition = new TopicPartition(order.get("topic").asText(), 0);
        try (var consumer = newConsumer(order)) {
            var found = consumer.offsetsForTimes(Map.of(partition, order.get("timestamp").asLong())).get(partition);
            return found == null ? null : found.offset();
        }
    }

    static class Member implements ConsumerRebalanceListener {
        final KafkaConsumer<byte[], byte[]> consumer;
        List<Object> events = new ArrayList<>();

        Member(JsonNode order) {
            consumer = newConsumer(order);
            if (order.hasNonNull("pattern")) {
                consumer.subscribe(new SubscriptionPattern(order.get("pattern").asText()), this);
            } else {
                consumer.subscribe(List.of(order.get("topic").asText()), this);
            }
        }

        List<Object> poll(Duration timeout) {
            events = new ArrayList<>();
            for (var record : consumer.poll(timeout)) {
                var headers = new ArrayList<Object>();
                record.headers().forEach(header -> headers.add(Arrays.asList(header.key(), hex(header.value()))));
                events.add(List.of("record", Arrays.asList(
                        hex(record.value()), hex(record.key()), headers,
                        record.timestamp(), record.partition(), record.offset())));
            }
            return events;
        }

        @Override
        public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
            events.add(List.of("assigned", partitions.stream().map(TopicPartition::partition).toList()));
        }

        @Override
        public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
            events.add(List.of("revoked", partitions.stream().map(TopicPartition::partition).toList()));
        }
    }

    static Member member(JsonNode order) {
        return MEMBERS.get(order.get("member").asInt());
    }

    static KafkaConsumer<byte[], byte[]> newConsumer(JsonNode order) {
        return new KafkaConsumer<>(config(order), new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    static Map<String, Object> config(JsonNode order) {
        return JSON.convertValue(order.get("config"), new TypeReference<Map<String, Object>>() {});
    }

    static byte[] bytes(JsonNode hex) {
        return hex.isNull() ? null : HexFormat.of().parseHex(hex.asText());
    }

    static String hex(byte[] bytes) {
        return bytes == null ? null : HexFormat.of().formatHex(bytes);
    }
}
