package rowlock;

import java.util.List;
import java.util.Optional;

/**
 * One page of a listing.
 *
 * @param <T> what is listed
 */
public final class Page<T> {
  private final List<T> items;
  private final String next;

  Page(List<T> items, String next) {
    this.items = items;
    this.next = next;
  }

  /** Returns this page's items. */
  public List<T> items() {
    return items;
  }

  /** Returns what to give to {@link Filter#after}, unless this page is the last. */
  public Optional<String> next() {
    return Optional.ofNullable(next);
  }
}
