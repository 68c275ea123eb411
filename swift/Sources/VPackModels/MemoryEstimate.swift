#if os(iOS)
    import os
#elseif os(Linux)
    import CoreML  // the stand-in has `os_proc_available_memory`
#endif

/// What vpack estimated that a model takes, in bytes, at each size of its calls and caches.
struct MemoryEstimate: Decodable {
    struct Sizes: Decodable {
        let tokensPerCall: Int
        /// How many next-token distributions completion keeps.
        var predictions: Int
        /// Loading, the largest call and the caches together.
        let total: Int
    }

    static let bytes = 0...1 << 48
    /// A model of version 1 has no estimate, so it gets small sizes whatever the budget.
    static let unknown = MemoryEstimate(
        budget: 0, load: 0, choices: [Sizes(tokensPerCall: 32, predictions: 32, total: 0)])

    /// The default: what a keyboard has left, or less if the release was built for less.
    let budget: Int
    let load: Int
    /// From the smallest up.
    private let choices: [Sizes]

    /// The largest that the budget allows, or else the smallest.
    func sizes(within budget: Int) -> Sizes { choices.last { $0.total <= budget } ?? choices[0] }

    var isInRange: Bool {
        !choices.isEmpty && Self.bytes ~= load
            && choices.allSatisfy { $0.tokensPerCall > 0 && $0.predictions >= 0 && Self.bytes ~= $0.total }
    }
}

/// How much more memory this process may take before the system ends it. Nil where it has no limit, as in the
/// simulator. iOS says 0 for that, and also for a process over its limit, which it is ending already.
func availableMemory() -> Int? {
    #if os(iOS) || os(Linux)
        let bytes = os_proc_available_memory()
        return bytes > 0 ? bytes : nil
    #else
        return nil
    #endif
}
