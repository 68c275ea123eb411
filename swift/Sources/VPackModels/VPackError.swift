import Foundation

/// Everything that this library throws. Its description gives the cause and the remedy.
public enum VPackError: Error, Equatable, Sendable {
    /// Why a text cannot be scored. The raw values are the reasons of `vpack.UnscorableError` in Python.
    public enum Reason: String, Sendable {
        case tooManyCandidates = "too_many_candidates"
        case emptyCandidate = "empty_candidate"
        case invalidPrior = "invalid_prior"
        case emptyContext = "empty_context"
        case emptyReading = "empty_reading"
        case contextLength = "context_length"
        case contextLosesCharacters = "context_roundtrip_mismatch"
        case candidateLosesCharacters = "candidate_roundtrip_mismatch"
        case readingLosesCharacters = "reading_roundtrip_mismatch"
        case nothingToScore = "nothing_to_score"
        case notFinite = "not_finite"
    }

    /// This text cannot be scored. Other texts can.
    case unscorable(Reason, String)
    /// The model has no such ability, or an argument is out of range.
    case invalidRequest(String)
    /// The package has no model of that name.
    case modelNotFound(String)
    /// A file is missing, damaged, or from another version of vpack.
    case unreadableFile(URL, String)
    /// The file of a user's words could not be read or written. It is as it was.
    case userWordsFile(URL, String)
    /// Core ML could not compile, load or run the model.
    case coreML(String)
    /// The process may not take as many more bytes as the model is estimated to need, so it was not loaded.
    case notEnoughMemory(needed: Int, available: Int)
    /// The task was cancelled, or `LanguageModel.cancel()` was called.
    case cancelled

    /// Gives a foreign error, which only Core ML raises, this type.
    init(_ error: any Error, while activity: String? = nil) {
        // What Core ML says first may mislead, as "`.functionName` must be nil" does for a plan that it could not save.
        let chain = sequence(first: error as NSError) { $0.userInfo[NSUnderlyingErrorKey] as? NSError }
        let causes = chain.prefix(8).map(\.localizedDescription).joined(separator: ", because: ")
        self = error as? VPackError ?? .coreML(activity.map { "\($0): \(causes)" } ?? causes)
    }

    static let notFinite = VPackError.unscorable(.notFinite, "the model's output is not finite; run `vpack verify`")
}

extension VPackError: CustomStringConvertible, LocalizedError {
    public var description: String {
        switch self {
        case .unscorable(_, let message), .invalidRequest(let message), .modelNotFound(let message): message
        case .unreadableFile(let file, let cause): "\(file.path): \(cause); write the package again with `vpack swift`"
        case .userWordsFile(let file, let cause): "\(file.path): \(cause)"
        case .coreML(let cause): "Core ML failed: \(cause)"
        case .notEnoughMemory(let needed, let available):
            "the model needs about \((needed + 999_999) / 1_000_000) MB, and this process has \(available / 1_000_000) MB "
                + "left; free some memory, or ship a model with a smaller vocabulary"
        case .cancelled: "the request was cancelled"
        }
    }

    public var errorDescription: String? { description }
}
