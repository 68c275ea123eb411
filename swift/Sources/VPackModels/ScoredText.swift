/// A ranked candidate, or a suggested word.
public struct ScoredText: Sendable {
    public let text: String
    /// The natural logarithm that decided the order, with any prior. It is `-infinity` if there is a `problem`.
    public internal(set) var logProbability: Double

    /// From `rank`: the candidate's place in the list that was given. From `complete`: its own place.
    public let index: Int
    /// From `rank` with a reading: the score as its conversion, `gen_score` in Python.
    public internal(set) var readingLogProbability: Double?
    /// From `rank`: the score after the context alone, `lm_score` in Python.
    public internal(set) var plainLogProbability: Double?
    /// From `rank`: why the candidate has no whole score.
    public internal(set) var problem: VPackError?

    /// From `complete`: the end of the typed text, which the word replaces.
    public internal(set) var replaces = ""
    /// From `complete`: whether the word comes after a space that is not typed yet, as after a comma.
    public internal(set) var needsSpace = false
    var correction: String?
}

extension [ScoredText] {
    /// From `complete`: what a space should commit in place of the typed word. Nil leaves that alone.
    public var correction: String? { first?.correction }
}
