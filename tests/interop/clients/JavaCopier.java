// The application that copiers.py describes, with Kafka's Java client. It takes orders as child.py gives them.

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

public class JavaCopier {
    static final ObjectMapper JSON = new ObjectMapper();
    static final List<JavaCopier> COPIERS = new ArrayList<>();

    public static void main(String[] args) throws IOException {
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            Map<String, Object> answer;
            try {
                answer = Map.of("result", carryOut(args[0], JSON.readTree(line)));
            } catch (KafkaException error) {
                answer = Map.of("error", error + ", caused by " + error.getCause());
            }
            System.out.println(JSON.writeValueAsString(answer));
        }
    }

    static int carryOut(String servers, JsonNode order) {
        String action = order.get("action").asText();
        int number = order.path("copier").asInt(COPIERS.size());
        switch (action) {
            case "startCopier" -> COPIERS.add(new JavaCopier(servers, order));
            case "copy" -> COPIERS.get(number).copy(order.get("count").asInt());
            case "commitCopy" -> COPIERS.get(number).producer.commitTransaction();
            case "abortCopy" -> {
                COPIERS.get(number).producer.abortTransaction();
                COPIERS.get(number).leave();
            }
            case "closeCopier" -> {
                COPIERS.get(number).leave();
                COPIERS.get(number).producer.close();
            }
            default -> throw new IllegalArgumentException(action);
        }
        return number;
    }

    final String servers, name, source, sink;
    final KafkaProducer<String, String> producer;
    KafkaConsumer<String, String> consumer;

    JavaCopier(String servers, JsonNode order) {
        this.servers = servers;
        name = order.get("name").asText();
        source = order.get("source").asText();
        sink = order.get("sink").asText();
        Map<String, Object> config = Map.of("bootstrap.servers", servers, "transactional.id", name);
        producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer());
        producer.initTransactions();
    }

    void copy(int count) {
        if (consumer == null) {
            Map<String, Object> config = Map.of(
                    "bootstrap.servers", servers,
                    "group.id", name,
                    "isolation.level", "read_committed",
                    "enable.auto.commit", false,
                    "auto.offset.reset", "earliest",
                    "fetch.max.wait.ms", 20);
            consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer());
            consumer.subscribe(List.of(source));
        }
        producer.beginTransaction();
        var positions = new HashMap<TopicPartition, OffsetAndMetadata>();
        while (count > 0) {
            var records = consumer.poll(Duration.ofMillis(100));
            for (var record : records) {
                producer.send(new ProducerRecord<>(sink, record.partition(), null, record.value().toUpperCase(Locale.ROOT)));
            }
            positions.putAll(records.nextOffsets());
            count -= records.count();
        }
        producer.flush();
        producer.sendOffsetsToTransaction(positions, consumer.groupMetadata());
    }

    void leave() {
        if (consumer != null) {
            consumer.close();
        }
        consumer = null;
    }
}
