import org.apache.kafka.common.errors.RetriableException;
import org.apache.kafka.common.protocol.Errors;

/** Prints the code, name and retriability of each of Kafka's errors. */
public class ListErrors {
    public static void main(String[] args) {
        for (Errors error : Errors.values()) {
            if (error != Errors.NONE) {
                boolean retriable = error.exception() instanceof RetriableException;
                System.out.println(error.code() + " " + error.name() + " " + retriable);
            }
        }
    }
}
