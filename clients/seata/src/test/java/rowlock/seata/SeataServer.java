package rowlock.seata;

import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.stream.Collectors;
import rowlock.testing.Database;
import rowlock.testing.Program;
import rowlock.testing.RowlockServer;

/**
 * A real Seata server, in a JVM of its own. It is the release that the plug-in is compiled against,
 * unless ROWLOCK_TEST_SEATA_LIB names a folder with the jars of another.
 */
final class SeataServer implements AutoCloseable {
  private static final String LIB = System.getenv("ROWLOCK_TEST_SEATA_LIB");
  private static final boolean IS_APACHE =
      LIB != null && Jvm.find(Paths.get(LIB), "seata-core-2\\.[1-9].*").isPresent();

  final Map<String, String> variables = new HashMap<>();
  final Map<String, String> properties = new HashMap<>();

  private final Path folder = Program.newFolder("seata");
  private final int port = Program.freePort();
  private final List<String> options;
  private final List<String> classpath = new ArrayList<>();
  private final StringBuilder settings = new StringBuilder();
  private Program program;

  SeataServer(List<String> options) {
    this.options = options;
    classpath.add(LIB == null ? Jvm.read(Jvm.TARGET.resolve("server.classpath")) : LIB + "/*");
    properties.put("user.home", folder.toString());
    // The console stays on loopback. No setting does that for the port that clients use.
    properties.put("server.address", "127.0.0.1");
    properties.put("server.port", "" + Program.freePort());
    properties.put("server.servicePort", "" + port);
    properties.put("logging.config", Jvm.TEST_CLASSES + "/logback.xml");
    properties.put(
        "spring.config.additional-location", folder.resolve("seata.properties").toString());
    set(
        "security.secretKey",
        UUID.randomUUID().toString().replace("-", "")
            + UUID.randomUUID().toString().replace("-", ""));
    // By default a rollback that a crash has interrupted is taken up after more than two minutes.
    set("server.retry-dead-threshold", "10000");
  }

  /** Sets a key under {@code seata} in the server's own configuration. */
  SeataServer set(String key, String value) {
    settings.append("seata.").append(key).append('=').append(value).append('\n');
    return this;
  }

  /** Makes this the database for the modes that are {@code db}. */
  SeataServer withStore(Database database, String sessionMode) {
    return set("store.session.mode", sessionMode)
        .set("store.lock.mode", "db")
        .set("store.db.datasource", "hikari")
        .set("store.db.db-type", database.dialect())
        .set(
            "store.db.driver-class-name",
            database.dialect().equals("mysql") ? "com.mysql.jdbc.Driver" : "org.postgresql.Driver")
        .set("store.db.url", database.jdbcUrl())
        .set("store.db.user", database.user())
        .set("store.db.password", database.password())
        .set("store.db.min-conn", "2")
        .set("store.db.max-conn", "12")
        .set("store.db.query-limit", "2000");
  }

  SeataServer withPlugin() {
    return withJar(IS_APACHE);
  }

  SeataServer withPlugin(List<RowlockServer> servers) {
    variables.put(
        "ROWLOCK_SERVER",
        servers.stream().map(RowlockServer::url).collect(Collectors.joining(",")));
    variables.put("ROWLOCK_TOKEN", RowlockServer.LOCK_TOKEN);
    return withPlugin();
  }

  SeataServer withWrongPlugin() {
    return withJar(!IS_APACHE);
  }

  SeataServer withNoLocks() {
    Jvm.write(
        folder.resolve("no-locks/META-INF/services/io.seata.server.lock.LockManager"),
        "rowlock.seata.NoLocks");
    Collections.addAll(classpath, folder.resolve("no-locks").toString(), Jvm.TEST_CLASSES);
    return this;
  }

  /** Starts it, or starts it again after a kill, and does not wait. */
  Program launch() {
    Jvm.write(folder.resolve("seata.properties"), settings.toString());
    String main = (IS_APACHE ? "org.apache" : "io") + ".seata.server.ServerApplication";
    program = new Program(folder, variables, Jvm.command(options, properties, classpath, main));
    return program;
  }

  SeataServer start() {
    launch().awaitLine("seata server started in");
    return this;
  }

  String address() {
    return "127.0.0.1:" + port;
  }

  String log() {
    return program.output();
  }

  void kill() {
    if (program != null) {
      program.close();
    }
  }

  @Override
  public void close() {
    kill();
  }

  private SeataServer withJar(boolean isApache) {
    classpath.add(
        Jvm.find(Jvm.TARGET, isApache ? ".*-apache\\.jar" : ".*-io\\.jar").get().toString());
    return this;
  }
}
