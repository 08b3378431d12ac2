package rowlock.seata;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import rowlock.seata.bank.Load;
import rowlock.seata.bank.Tally;

/** {@code make bench-seata}: whole transfers a second with each way of locking, in turns. */
public final class Comparison {
  /** Under HOT, the rate is that of the retry timers which end its deadlocks. */
  private static final List<Load> LOADS =
      Arrays.asList(Load.RANDOM, Load.CROWDED, Load.HOT_IN_ORDER);

  private static final Duration WARM_UP = Duration.ofSeconds(10);

  private static final Duration ROUND = Duration.ofSeconds(4);
  private static final int ROUNDS = 5;

  private Comparison() {}

  /** Takes the mode of Seata's sessions: {@code db} or {@code file}. */
  public static void main(String[] args) {
    // On two cores, the optimising compiler would take a varying share for many minutes.
    try (Stage stage = new Stage(Jvm.QUICK)) {
      List<Contender> contenders = new ArrayList<>();
      for (Contender.Locking locking : Contender.Locking.values()) {
        System.out.println("Warming up: " + locking.label);
        contenders.add(warmedUp(new Contender(stage, locking, args[0])));
      }
      for (Load load : LOADS) {
        compare(contenders, load, ROUNDS);
      }
    }
  }

  static Contender warmedUp(Contender contender) {
    contender.run(Load.CROWDED, WARM_UP);
    if (contender.canRun(Load.HOT_IN_ORDER)) {
      contender.run(Load.HOT_IN_ORDER, ROUND);
    }
    return contender;
  }

  /** Prints each round, and then each contender's median rate over that of the first. */
  static void compare(List<Contender> contenders, Load load, int rounds) {
    List<Contender> order =
        contenders.stream().filter(one -> one.canRun(load)).collect(Collectors.toList());
    Map<Contender, List<Double>> rates = new LinkedHashMap<>();
    for (int round = 0; round < rounds; round++) {
      for (Contender contender : order) {
        Tally tally = contender.run(load, ROUND);
        rates.computeIfAbsent(contender, first -> new ArrayList<>()).add(tally.perSecond());
        System.out.printf(
            "  %s, %s: %.1f a second; %s%n",
            load, contender.locking.label, tally.perSecond(), tally);
      }
      Collections.reverse(order);
    }
    double baseline = median(rates.get(contenders.get(0)));
    rates.forEach(
        (contender, all) ->
            System.out.printf(
                "%s, %s: %.0f (%.0f to %.0f) a second, ratio %.2f%n",
                load,
                contender.locking.label,
                median(all),
                Collections.min(all),
                Collections.max(all),
                median(all) / baseline));
  }

  private static double median(List<Double> values) {
    double[] sorted = values.stream().mapToDouble(value -> value).sorted().toArray();
    return (sorted[(sorted.length - 1) / 2] + sorted[sorted.length / 2]) / 2;
  }
}
