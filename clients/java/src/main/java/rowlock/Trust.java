package rowlock;

import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.cert.Certificate;
import java.security.cert.CertificateFactory;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;
import javax.net.ssl.X509TrustManager;

/** The certificates that a client trusts in place of the JVM's. */
final class Trust {
  final X509TrustManager manager;
  final SSLContext context;

  private Trust(X509TrustManager manager, SSLContext context) {
    this.manager = manager;
    this.context = context;
  }

  static Trust read(Path pemFile) {
    try (InputStream pem = Files.newInputStream(pemFile)) {
      KeyStore store = KeyStore.getInstance(KeyStore.getDefaultType());
      store.load(null, null);
      for (Certificate certificate :
          CertificateFactory.getInstance("X.509").generateCertificates(pem)) {
        store.setCertificateEntry("ca-" + store.size(), certificate);
      }
      if (store.size() == 0) {
        throw new IllegalArgumentException(pemFile + " holds no PEM certificate");
      }
      TrustManagerFactory factory =
          TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
      factory.init(store);
      SSLContext context = SSLContext.getInstance("TLS");
      context.init(null, factory.getTrustManagers(), null);
      return new Trust((X509TrustManager) factory.getTrustManagers()[0], context);
    } catch (IOException | GeneralSecurityException unreadable) {
      throw new IllegalArgumentException(
          "cannot read certificates from " + pemFile + ": " + unreadable, unreadable);
    }
  }
}
