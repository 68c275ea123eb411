/// The tokens of a context that were read already, with their keys and values.
///
/// Further typing writes only the new slots, and backspace only shortens `ids`. Nothing is copied or allocated again.
final class PrefixCache {
    private(set) var ids = Ids()
    private let shape: CacheShape?
    private var allocated: KeyValues?

    init(_ shape: CacheShape?) {
        self.shape = shape
    }

    func keyValues() throws -> KeyValues {
        let cache = try allocated ?? makeKeyValues(slots: shape?.slots ?? 1)
        allocated = cache
        return cache
    }

    /// Makes an empty cache for the same model.
    func makeKeyValues(rows: Int = 1, slots: Int) throws -> KeyValues {
        guard let shape else { throw VPackError.mismatch("a graph with a cache") }
        return try KeyValues(shape, rows: rows, slots: slots)
    }

    /// Keeps the tokens that the context starts with.
    func rewind(to context: some Collection<Int>) {
        ids.removeLast(ids.count - ids.commonLength(with: context))
    }

    /// Adds tokens, which were the first of a call.
    func append(_ tokens: some Collection<Int>, from outputs: Outputs) throws {
        try keyValues().store(outputs, tokens: tokens.count, at: ids.count)
        ids += tokens
    }
}
