"""The command palette's entries, whose titles are plain text."""

from textual.command import DiscoveryHit, Hit, Hits, Provider
from textual.content import Content


class PlainTextCommandProvider(Provider):
    """Provides the app's system commands.

    Textual's own provider parses each title as markup, but a title can contain a user's label.
    """

    async def discover(self) -> Hits:
        """Yield every command, sorted by title."""
        commands = self.app.get_system_commands(self.screen)
        for command in sorted(commands, key=lambda command: command.title):
            yield DiscoveryHit(Content(command.title), command.callback, text=command.title)

    async def search(self, query: str) -> Hits:
        """Yield the commands whose titles match `query`, with the matches highlighted."""
        matcher = self.matcher(query)
        for command in self.app.get_system_commands(self.screen):
            score, offsets = matcher.fuzzy_search.match(query, command.title)
            if score > 0:
                # Matcher.highlight would parse the title as markup too.
                title = Content(command.title)
                for offset in offsets:
                    title = title.stylize(matcher.match_style, offset, offset + 1)
                yield Hit(score, title, command.callback, text=command.title)
