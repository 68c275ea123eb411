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
    /// Core ML could not compile, load or run the model.
    case coreML(String)
    /// The task was cancelled, or `LanguageModel.cancel()` was called.
    case cancelled

    /// Gives a foreign error, which only Core ML raises, this type.
    init(_ error: any Error) {
        self = error as? VPackError ?? .coreML(error.localizedDescription)
    }

    static let notFinite = VPackError.unscorable(.notFinite, "the model's output is not finite; run `vpack verify`")
}

extension VPackError: CustomStringConvertible, LocalizedError {
    public var description: String {
        switch self {
        case .unscorable(_, let message), .invalidRequest(let message), .modelNotFound(let message): message
        case .unreadableFile(let file, let cause): "\(file.path): \(cause); write the package again with `vpack swift`"
        case .coreML(let cause): "Core ML failed: \(cause)"
        case .cancelled: "the request was cancelled"
        }
    }

    public var errorDescription: String? { description }
}
