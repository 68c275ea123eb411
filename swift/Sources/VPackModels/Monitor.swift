import Synchronization

/// What other threads may see or change while a request runs: the statistics, and whether it is cancelled.
final class Monitor: Sendable {
    let statistics = Mutex(LanguageModel.Statistics())
    /// How often `cancel` was called.
    let cancellations = Atomic(0)
    private let cancellationsAtRequest = Atomic(0)

    /// Starts a request, which was made after this many cancellations.
    func begin(after cancellations: Int) throws {
        cancellationsAtRequest.store(cancellations, ordering: .relaxed)
        try checkCancellation()
    }

    func checkCancellation() throws {
        if Task.isCancelled || cancellations.load(ordering: .relaxed) != cancellationsAtRequest.load(ordering: .relaxed)
        {
            throw VPackError.cancelled
        }
    }

    /// Times work of Core ML's.
    func inCoreML<Result>(_ work: () throws -> Result) rethrows -> Result {
        let start = ContinuousClock.now
        defer { statistics.withLock { $0.timeInCoreML += start.duration(to: .now) } }
        return try work()
    }
}
