package rowlock.seata;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class SettingsTest {
  private final Map<String, String> variables = new HashMap<>();
  private final Map<String, String> configuration =
      new HashMap<>(Collections.singletonMap("rowlock.server", "http://a"));

  private Settings read() {
    return Settings.read(variables, configuration::get);
  }

  @Test
  void variableWinsUnlessItIsBlank() {
    variables.put("ROWLOCK_SERVER", " ");
    assertEquals(Collections.singletonList("http://a"), read().servers);
    variables.put("ROWLOCK_SERVER", " http://b, http://c,\r\n");
    assertEquals(Arrays.asList("http://b", "http://c"), read().servers);
  }

  @Test
  void waitingIsOffByDefault() {
    assertEquals(Duration.ZERO, read().wait);
  }

  @ParameterizedTest
  @ValueSource(strings = {"-1", "2s", "4001", "99999999999999999999"})
  void badWaitIsNamed(String wait) {
    configuration.put("rowlock.waitMs", wait);
    String message = assertThrows(IllegalArgumentException.class, this::read).getMessage();
    assertTrue(message.startsWith("seata.rowlock.wait-ms") && message.endsWith(wait), message);
  }
}
