// The parts of UIKit that the manual's keyboard uses, declared as Apple documents them. They do nothing.
@_exported import Foundation
import VPackModels

@MainActor public protocol UITextInput: AnyObject {}

public enum UITextAutocorrectionType {
    case `default`, no, yes
}

/// On iOS the two are one type.
@MainActor public protocol UITextDocumentProxy: TextProxy {
    /// An optional requirement on iOS, and so read as an optional.
    var autocorrectionType: UITextAutocorrectionType? { get }
}

@MainActor open class UIInputViewController {
    open var textDocumentProxy: any UITextDocumentProxy { preconditionFailure("only compiled, never run") }

    open func viewWillAppear(_ animated: Bool) {}
    open func viewDidDisappear(_ animated: Bool) {}
    open func textDidChange(_ textInput: (any UITextInput)?) {}
}
